# Our own messages as plain lines, and no chatter from libraries.
version: 1
handlers:
  console: {class: logging.StreamHandler, stream: "ext://sys.stderr"}
root: {level: WARNING, handlers: [console]}
loggers:
  trp_lightning: {level: INFO}
  matplotlib: {level: ERROR}
disable_existing_loggers: false
