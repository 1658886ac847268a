import js from "@eslint/js";
import { defineConfig } from "eslint/config";

const globals = (...names) => ({ globals: Object.fromEntries(names.map((name) => [name, "readonly"])) });

export default defineConfig(
  js.configs.recommended,
  { languageOptions: globals("AbortSignal", "fetch") },
  { ignores: ["assets/**", "page/**"], languageOptions: globals("URL", "URLSearchParams", "process") },
  {
    files: ["assets/**/*.js"],
    languageOptions: globals(
      "DOMParser", "FormData", "Node", "URLSearchParams", "addEventListener", "clearTimeout", "document", "location", "setTimeout",
    ),
  },
  {
    files: ["page/**/*.js"],
    languageOptions: globals("EventSource", "URLSearchParams", "addEventListener", "document", "location", "setTimeout"),
  },
);
