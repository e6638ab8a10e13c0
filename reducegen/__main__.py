from reducegen.cli import start

start()
