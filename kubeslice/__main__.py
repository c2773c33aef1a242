from kubeslice.cli import main

main(prog_name="kubeslice")
