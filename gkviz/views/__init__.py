"""From graphs to pictures: outline, scene, layout, SVG. Nothing here knows of Jupyter."""
