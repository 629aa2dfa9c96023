mod declarations;
mod routing;
mod sandbox;
mod template;
