/** The entry point for anywidget. */

export default {
  render({ model, el }) {
    const explorer = new Explorer(model, el);
    model.send({ views: 1 }); // Python frees a dropped explorer only when no page shows it
    return () => {
      explorer.destroy();
      model.send({ views: -1 });
    };
  },
};
