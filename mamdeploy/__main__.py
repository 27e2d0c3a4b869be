from mamdeploy.cli import main

main(prog_name="mamdeploy")
