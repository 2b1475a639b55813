// Has Node create files without set-uid and set-gid bits. The sandbox refuses those, and npm would
// go on without any file that has one in its archive.
"use strict";

const fs = require("node:fs");

const { open } = fs;
Object.assign(fs, {
  /** @param {unknown[]} parameters */
  open(...parameters) {
    const mode = parameters[2];
    if (typeof mode === "number") parameters[2] = mode & 0o777;
    return Reflect.apply(open, fs, parameters);
  },
});
