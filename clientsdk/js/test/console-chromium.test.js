// Runs the console's slower tests in Chromium, behind a path prefix.
process.env.TEST_BROWSER = "chromium";
await import("./console/all.js");
