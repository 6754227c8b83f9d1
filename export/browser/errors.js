// An error whose message is written for the visitor. Any other's goes only to the console.
export class VisitorError extends Error {}
