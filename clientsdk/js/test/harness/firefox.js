import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { firefox } from "playwright-core";

/** An ordinary Firefox has no command to emulate these, and null stops Playwright from sending one. */
export const FIREFOX_CONTEXT = { colorScheme: null, contrast: null, forcedColors: null, reducedMotion: null };

/** Drives the installed Firefox by WebDriver BiDi. Playwright's default would be a patched build of its own. */
export function launchFirefox() {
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
