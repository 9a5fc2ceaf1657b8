from turnlog.cli import main

main(prog_name="turnlog")
