// Rules that find mistakes. Undefined names and wrong types are left to tsc.

const RULES = `
  array-callback-return for-direction no-async-promise-executor no-case-declarations no-cond-assign
  no-constant-binary-expression no-constant-condition no-debugger no-dupe-else-if no-dupe-keys no-duplicate-case
  no-duplicate-imports no-empty no-empty-pattern no-eval no-fallthrough no-implied-eval no-invalid-regexp
  no-irregular-whitespace no-loss-of-precision no-misleading-character-class no-new-func no-prototype-builtins
  no-self-assign no-self-compare no-sparse-arrays no-template-curly-in-string no-unmodified-loop-condition
  no-unreachable no-unsafe-finally no-unsafe-negation no-unsafe-optional-chaining no-unused-private-class-members
  no-unused-vars no-useless-assignment no-useless-catch no-useless-escape no-var prefer-const use-isnan valid-typeof`;

export default [{
  rules: {
    ...Object.fromEntries(RULES.trim().split(/\s+/).map((rule) => [rule, "error"])),
    eqeqeq: ["error", "always", { null: "ignore" }],
  },
}];
