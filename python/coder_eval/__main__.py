from coder_eval.cli import main

main()
