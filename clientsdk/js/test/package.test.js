// Tests of the package as its users get it. They share one process, and so one installation.
import "./package/install.test.js";
import "./package/recipes.test.js";
import "./package/hooks.test.js";
