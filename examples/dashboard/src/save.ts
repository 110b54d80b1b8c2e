/** Has the browser download a link, or else these pieces of text. */
export function save(name: string, content: URL | string[]) {
  const href = content instanceof URL ? content.href : URL.createObjectURL(new Blob(content));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
