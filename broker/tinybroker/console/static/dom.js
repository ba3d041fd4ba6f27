// Building the page. A string only ever becomes a text node, so no name or value can be markup.

/** An element. `tag` may have classes, as in "div.card". Children may be nested, null or false. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name || "div");
  element.classList.add(...classes.filter(Boolean));
  return fill(element, children);
}

export function svg(name, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", name), children);
}

function fill(element, children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** Give an element new children, but keep the nodes that stay, and so focus and selections. */
export function update(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || isAnotherAction(old, fresh)) old.replaceWith(fresh);
    else if (old instanceof Element) patch(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** When rows move, the focus or a click that has begun must not pass to another row's button. */
function isAnotherAction(old, fresh) {
  return old instanceof HTMLButtonElement && old.getAttribute("aria-label") !== fresh.getAttribute("aria-label");
}

function patch(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText; // the policy forbids the attribute
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
}
