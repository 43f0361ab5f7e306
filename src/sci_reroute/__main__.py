"""`python -m sci_reroute` is the `reroute` command, which lets `torchrun -m` start it."""

from sci_reroute.cli.app import main

if __name__ == "__main__":
    main()
