from hierlib.cli import main

main()
