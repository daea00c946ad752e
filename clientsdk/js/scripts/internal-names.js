// Members that only the package's own modules use. Both builds shorten them, as an application's minifier cannot, which
// leaves room in the main entry's 10 KB. A name must not be listed if applications, the relay, a worker or another
// bundle sees it anywhere, which a test checks, or if the code names it in a string.
export const INTERNAL_NAMES = `
  abandoned accessBytes announce answer arrived attach check checkTimeout connection detach dial disconnect ended erasure expiry
  fail first firstReplayEnd flush handle host inbox kind lastReplayActivity loss nextRef notBefore offers onFrames
  position received reportLag requests resume retryAfterMs routes sendDueRequest settle skipBackoff started stateChanged subscriptions
  take timer wake welcome welcomed
`
  .trim()
  .split(/\s+/);

/** Options for esbuild. The cache makes it choose the same short names in all of a build's files. */
export const shortenInternalNames = { mangleProps: new RegExp(`^(${INTERNAL_NAMES.join("|")})$`), mangleCache: {} };
