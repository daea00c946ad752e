// Runs the console's tests in Chromium, behind a path prefix.
process.env.TEST_BROWSER = "chromium";
await import("./console/all.js");
