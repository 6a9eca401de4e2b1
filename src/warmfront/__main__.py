from warmfront.orchestrator.cli import main

main()
