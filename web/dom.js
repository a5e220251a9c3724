/** Children are appended, never parsed, so that whatever a user or another pack typed stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Shows `content` on a node, and keeps it out of both the saved workflow and the prompt. */
export function addPanel(node, name, content, height) {
  content.style.minHeight = `${height - 20}px`;
  const widget = node.addDOMWidget(name, name, content, { serialize: false, getMinHeight: () => height });
  widget.serialize = false;
  node.setSize([Math.max(node.size[0], 300), Math.max(node.size[1], node.computeSize()[1])]);
}
