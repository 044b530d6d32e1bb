from evenbench.cli import main

main()
