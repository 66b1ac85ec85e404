from rlcourse.cli.main import main

main()
