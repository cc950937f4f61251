from numafit.cli.app import main

main()
