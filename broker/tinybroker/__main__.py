from tinybroker.cli import main

main()
