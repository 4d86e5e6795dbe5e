import js from "@eslint/js";

const globals = { AbortController: "readonly", URL: "readonly", console: "readonly", process: "readonly" };

export default [js.configs.recommended, { languageOptions: { globals } }];
