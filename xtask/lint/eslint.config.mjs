import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  {
    files: ["detonate/crates/detonate-session/src/report/html/**", "detonate/tests/fixtures/gate/browser/**"],
    languageOptions: { globals: globals.browser },
  },
  {
    // The report's page shows a server's text, so nothing in it may parse a string as markup.
    files: ["detonate/crates/detonate-session/src/report/html/**"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "write"].map((property) => ({ property })),
      ],
    },
  },
];
