// Runs all of the console's tests in Firefox, behind a path prefix.
process.env.TEST_BROWSER = "firefox";
await import("./console/all.js");
