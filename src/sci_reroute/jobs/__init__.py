"""Job files and run folders: all that lies behind `reroute init`, `check`, `run` and `what-if`.

`document` and `schema` read a job file, and `study` builds the data and models that it names. `settings` and
`scenarios` turn a query into `do=`, and `answering` into files. `folder` decides what must be redone, and
`running` puts these together.
"""
