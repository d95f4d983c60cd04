"""Finding and opening images: lists, folders and archives."""
