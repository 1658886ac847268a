package dev.baton.client;

/** The connection that may read a received file, and the handoff that refers to it. */
record Origin(Connection connection, String handoffId) {}
