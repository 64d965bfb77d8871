/** The entry point for anywidget. */

/**
 * Hide the pictures that stand in for this widget in a reopened notebook. Hosts put an SVG output
 * inline or in an image, and the widget maybe in a shadow root, so the rule goes on the document.
 */
function hideStills(mark) {
  const still = `:is(svg.${mark}, img[src*="${mark}"])`;
  const rule = `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`;
  return document.head.appendChild(html("style", {}, rule));
}

export default {
  render({ model, el }) {
    const explorer = new Explorer(model, el);
    const hiding = hideStills(model.get("_mark"));
    model.send({ views: 1 }); // Python frees a dropped explorer only when no page shows it
    return () => {
      explorer.destroy();
      hiding.remove();
      model.send({ views: -1 });
    };
  },
};
