from viewer.cli.main import run

run()
