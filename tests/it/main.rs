mod routing;
mod sandbox;
