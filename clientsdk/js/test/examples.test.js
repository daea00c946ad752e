// Runs the tests of ./examples in this one process, so that they share the harness.
import "./examples/agent.test.js";
import "./examples/chat.test.js";
import "./examples/dashboard.test.js";
