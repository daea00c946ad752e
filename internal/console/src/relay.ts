/** The relay that served this page, under whatever prefix a proxy gave it. */
export const RELAY = new URL(".", location.href);
