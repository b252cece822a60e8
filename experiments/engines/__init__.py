"""Workers on real engines and servers, each started on this machine."""
