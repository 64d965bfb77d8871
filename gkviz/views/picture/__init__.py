"""From a graph to a picture: outline, scene, layout and SVG."""
