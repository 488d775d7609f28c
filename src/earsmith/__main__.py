from earsmith.cli import main

main()
