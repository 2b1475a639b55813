// Runs npm so that it can start no program: node -e GUARD -- NPM-CLI ARGUMENTS...
//
// --ignore-scripts is not enough. To fetch a git or folder dependency, many versions of npm run its
// `prepare` script all the same. A package from a registry needs no program at all.
"use strict";

const processes = require("node:child_process");

/** @returns {never} */
function refuse() {
  throw new Error("no program may run while fetching");
}

Object.assign(processes.ChildProcess.prototype, { spawn: refuse });
Object.assign(processes, { spawnSync: refuse, execSync: refuse, execFileSync: refuse });
require("node:module").syncBuiltinESMExports();
require(process.argv[1]);
