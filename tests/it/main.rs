mod declarations;
mod routing;
mod sandbox;
mod template;
mod tour;
mod world;
