-- Made-up bookings of two car rental companies, in one table.
CREATE TABLE bookings (
    id INTEGER PRIMARY KEY, company TEXT, customer_id INTEGER, car TEXT, total INTEGER,
    email TEXT, phone TEXT, extra JSON
);
INSERT INTO bookings VALUES
    (101, 'northcar', 42, 'hatchback', 120, 'c42@example.com', '555-0142', '{"branch":"Harbour","passport":"X0000042"}'),
    (102, 'northcar', 43, 'estate', 160, 'c43@example.com', '555-0143', '{"branch":"Harbour","passport":"X0000043"}'),
    (103, 'northcar', 44, 'van', 200, 'c44@example.com', '555-0144', '{"branch":"Station","passport":"X0000044"}'),
    (104, 'northcar', 45, 'estate', 240, 'c45@example.com', '555-0145', '{"branch":"Station"}'),
    (105, 'northcar', 42, 'van', 80, 'c42@example.com', '555-0142', '{"branch":"Harbour","passport":"X0000042"}'),
    (201, 'southdrive', 71, 'cabriolet', 310, 'c71@example.com', '555-0171', '{"branch":"Airport","passport":"Y0000071"}'),
    (202, 'southdrive', 72, 'minibus', 450, 'c72@example.com', '555-0172', '{"branch":"Airport"}');
