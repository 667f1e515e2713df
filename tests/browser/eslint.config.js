// Run from the top of the checkout, as `make lint` does.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["tests/browser/*.js"], languageOptions: { globals: globals.node } },
  {
    files: ["control-plane/dashboard/page/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      // These would turn a user's text into markup.
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
    },
  },
];
