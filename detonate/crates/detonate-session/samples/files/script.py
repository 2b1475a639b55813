def sample():
    print("Hello")


sample()
