export { type LatestOptions, type LatestView, latest } from "./latest-view.js";
