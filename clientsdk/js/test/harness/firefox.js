import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

/** Drives the installed Firefox by WebDriver BiDi. Playwright's default would be a patched build of its own. */
export async function launchFirefox() {
  // An older Playwright: the current one sends emulation.setMediaFeaturesOverride, which Firefox ESR 153 does not know.
  const { firefox } = await import("playwright-for-firefox");
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = ["firefox-esr", "firefox"].flatMap((name) => folders.map((folder) => join(folder, name)));
  const executablePath = paths.find(existsSync);
  if (!executablePath) throw new Error('found no Firefox; run "sudo apt-get install firefox-esr"');
  return firefox.launch({
    channel: "moz-firefox",
    executablePath,
    firefoxUserPrefs: {
      // No other name resolves, so nothing leaves loopback.
      "network.dns.disabled": true,
      "network.dns.localDomains": "insecure.test",
      "network.trr.mode": 5,
      "network.proxy.type": 0,
      "ui.prefersReducedMotion": 1,
    },
  });
}
