name: sample
greeting: Hello
