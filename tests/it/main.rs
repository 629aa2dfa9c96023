mod declarations;
mod routing;
mod sandbox;
