// Changes a part of the page to match a newer copy, and touches nothing that is the same in both. Elements that stay
// keep their focus, their scroll position and their selected text.

/** Makes `shown` look like `fresh`, from which it may take nodes. */
export function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) return patchText(shown, fresh.data);
  // What is in a field is the reader's.
  if (shown.matches("input, select")) return;
  patchAttributes(shown, fresh);
  patchChildren(shown, fresh);
}

function patchAttributes(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
}

/** What tells a node from its siblings. Those with the same key are paired in their order. */
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const key = node.getAttribute("data-key") ?? node.getAttribute("id") ?? node.getAttribute("href");
  return `${node.nodeName} ${key ?? node.classList[0] ?? ""}`;
}

function patchChildren(shown, fresh) {
  const unpaired = new Map();
  for (const child of [...shown.childNodes].reverse()) {
    const key = keyOf(child);
    if (!unpaired.has(key)) unpaired.set(key, []);
    unpaired.get(key).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = unpaired.get(keyOf(child))?.pop();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  [...unpaired.values()].flat().forEach((child) => child.remove());

  let next = shown.firstChild;
  for (const child of wanted) {
    // Moving a node would take its focus and selection, so the others are moved around it.
    const staysPut = child === next || (next && child.parentNode === shown && isInUse(child) && follows(child, next));
    if (staysPut) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

function isInUse(node) {
  const selection = getSelection();
  return [document.activeElement, selection.anchorNode, selection.focusNode].some((used) => node.contains(used));
}

function follows(node, other) {
  return (other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING) !== 0;
}

/** Replaces only the part that differs. */
function patchText(node, text) {
  const old = node.data;
  const selection = getSelection();
  const { anchorOffset, focusOffset } = selection;
  const first = Math.min(anchorOffset, focusOffset);
  const holdsSelection = selection.anchorNode === node && selection.focusNode === node;
  const selected = holdsSelection ? old.slice(first, Math.max(anchorOffset, focusOffset)) : "";

  const most = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === text[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));

  // The end of a log changes at both ends, and what was selected in it moves up.
  if (selected && selection.getRangeAt(0).toString() !== selected) {
    const start = text.lastIndexOf(selected, first);
    if (start >= 0) selection.setBaseAndExtent(node, anchorOffset - first + start, node, focusOffset - first + start);
  }
}
