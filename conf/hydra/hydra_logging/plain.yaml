# A sweep prints one line as each job ends, in place of Hydra's list of launches.
version: 1
handlers:
  console: {class: logging.StreamHandler, stream: "ext://sys.stderr"}
root: {level: WARNING, handlers: [console]}
disable_existing_loggers: false
