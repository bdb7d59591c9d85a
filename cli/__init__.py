"""The `nd4py` command: each file parses its flags, calls the runner and picks a report."""

USE_WSL = "nd4py does not run on Windows itself: install and run it inside WSL (`wsl --install`)."
