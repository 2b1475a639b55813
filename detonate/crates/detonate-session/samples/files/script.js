function sample() {
  console.log("Hello");
}

sample();
