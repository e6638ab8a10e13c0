from reducegen.cli import main

main()
