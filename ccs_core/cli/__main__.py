from ccs_core.cli import main

main(prog_name="ccs")
